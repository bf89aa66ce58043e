"The benchmark, and the literal implementations that it and the tests compare the library with."
