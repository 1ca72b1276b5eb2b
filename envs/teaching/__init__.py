"""What the papers on teaching a policy without a horizon share: their chains, and a policy's neighbours."""
