"""Scores of pictures: SSIM, correlation, diversity, and the Fréchet distance of Inception features."""
