# A sensor field: stations stream temperatures, and estimate a mean that varies smoothly over the map.
# These readings are synthetic. For real ones, put Molène's (data.gouv.fr) in two files with the same columns.
# qnet chooses the algorithm and the length of the run.
graph:     {positions: sensors/stations.csv, neighbours: 6}
subspace:  {kind: smooth, rank: 3, hops: 2}
problem:   {kind: average, data: sensors/temperature.csv, columns: kelvin}
