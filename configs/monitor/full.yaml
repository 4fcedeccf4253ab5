# The latent monitor and the rules together
defaults:
  - latent@latent
  - rules
