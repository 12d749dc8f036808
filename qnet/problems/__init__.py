"""The agents' cost functions, their gradients, and the data that they are computed on."""
