"""Computes single codewords in pure Python, for building lookup tables and for displaying messages."""


def encode_zigzag(integer: int) -> int:
    """Return the index of an int64 in the order 0, 1, −1, 2, −2, …"""
    return min(2 * abs(integer) - (integer > 0), 2**64 - 1)


def decode_zigzag(index: int) -> int:
    return (index + 1) // 2 if index % 2 else -index // 2


def compute_digits(index: int, base: int) -> list[int]:
    """Write `index` in bijective numeration: digits from 1 to `base`, most significant first, none for 0."""
    digits = []
    while index:
        index, digit = divmod(index - 1, base)
        digits.append(digit + 1)
    return digits[::-1]


def format_gamma(number: int) -> str:
    """Return the Elias gamma codeword of `number` + 1."""
    binary = f"{number + 1:b}"
    return "0" * (len(binary) - 1) + binary
