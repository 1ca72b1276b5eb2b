"""The worst that an attacker without a target can do on a finite model."""
