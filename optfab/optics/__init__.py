"""The forward model: scalar diffraction between thin plates."""
