"""Learning algorithms and samplers, one recursion a file, and the compiler of their equations."""
