"""Reads the agents' coordinates, and links agents by radius or by nearest neighbours."""

from collections import Counter

import numpy as np
from scipy.spatial import KDTree

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.files.arrays import ArraySource, get_table_source, read_array
from qnet.files.labels import normalize_label
from qnet.files.table_source import TableSource
from qnet.network.assembly import argsort_labels
from qnet.network.graph import check_edge_count

_CARTESIAN_AXES = (("x", "y", "z"), ("x", "y"))
_GEOGRAPHIC_AXES = (("lon", "lat"), ("lng", "lat"), ("long", "lat"), ("longitude", "latitude"))
_EARTH_RADIUS_KM = 6371.0


def find_radius_edges(points: Floats, radius: float) -> Ints:
    tree = KDTree(points)
    sample = points[:: 1 + len(points) // 1000]
    check_edge_count((tree.query_ball_point(sample, radius, return_length=True).mean() - 1) * len(points) / 2)
    # Rounding must not drop a pair that is exactly `radius` apart.
    return tree.query_pairs(radius * (1 + 1e-12), output_type="ndarray")


def compute_min_radius(points: Floats, neighbour_count: int) -> float:
    """Return the smallest radius within which every point has `neighbour_count` neighbours."""
    return float(KDTree(points).query(points, [neighbour_count + 1])[0].max())


def find_nearest_edges(points: Floats, neighbour_count: int) -> Ints:
    count = min(neighbour_count + 1, len(points))  # the query returns each point itself too
    check_edge_count(len(points) * (count - 1))
    neighbours = KDTree(points).query(points, count)[1]
    return np.column_stack([np.repeat(np.arange(len(points)), count), neighbours.ravel()])


def read_positions(source: ArraySource) -> tuple[list[str], Floats, Floats]:
    """Return the labels, Cartesian points for measuring distances, and 2-D positions for plotting."""
    if table := get_table_source(source):
        labels, points, is_geographic = _read_position_table(table)
    else:
        labels, points, is_geographic = [], read_array(source, "graph.positions"), False
    if points.ndim not in (1, 2):
        raise InputError(f"graph.positions has {points.ndim} axes; supply one row of coordinates per agent")
    labels = labels or [str(agent) for agent in range(len(points))]
    # Sort before linking, so that ties between equidistant agents do not depend on the row order.
    order = argsort_labels(labels)
    labels, points = [labels[agent] for agent in order], points.reshape(len(points), -1)[order]
    plot_positions = np.pad(points, [(0, 0), (0, 1)])[:, :2]
    if is_geographic:
        lon, lat = np.radians(points).T
        unit_vectors = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        points = _EARTH_RADIUS_KM * unit_vectors
    return labels, points, plot_positions


def _read_position_table(source: TableSource) -> tuple[list[str], Floats, bool]:
    from qnet.files.headers import is_counting, split_label_column
    from qnet.files.tables import read_table

    table = read_table(source)
    columns = {name.lower(): name for name in table.names}
    axes = next((names for names in _CARTESIAN_AXES + _GEOGRAPHIC_AXES if set(names) <= set(columns)), None)

    def may_be_labels(cells: list[str]) -> bool:
        """Whether the first column holds distinct integers that could be either labels or coordinates."""
        if len(set(cells)) < max(len(cells), 2) or not all(map(str.isdigit, cells)):
            return False
        if axes:
            return table.names[0].lower() not in axes and not is_counting(cells)
        is_consecutive = len(cells) > 2 and np.ptp(list(map(int, cells))) == len(cells) - 1
        is_next_integral = all(cell.lstrip("-").isdigit() for cell in table.get_text(table.names[1]))
        return len(columns) > 2 or (is_consecutive and not is_next_integral)

    label_column, names = split_label_column(table, source.agent_column, may_be_labels)
    points = table.read_numbers([columns[name] for name in axes] if axes else names)
    if not points.size:
        raise InputError(f"{source} has no coordinates; supply one row of coordinates per agent")
    labels = [] if label_column is None else table.get_text(label_column)
    for label, count in Counter(map(normalize_label, labels)).items():
        if count > 1:
            raise InputError(f"{source}: the label '{label}' occurs in {count} rows; use one row per agent")
    if axes in _GEOGRAPHIC_AXES and (out_of_range := np.abs(points[:, 1]) > 90).any():
        location = table.locate_cell(int(out_of_range.argmax()), columns[axes[1]])
        raise InputError(f"{location}: a latitude must be between -90 and 90; check the column names")
    return labels, points, axes in _GEOGRAPHIC_AXES
