"""Tables of answers as integer codes, packed for JAX. Nothing here imports JAX."""
