"""The speckle GAN: a scanned diffuser is the noise, and units of two SLMs and a camera make it a picture."""
