"""Matrix multiplication by the fastest library, and the timings that choose between algorithms."""

# Spectral convolution takes square maps up to this side. Its transforms grow with the square of the pixel count.
LARGEST_SPECTRAL_SIDE = 32
