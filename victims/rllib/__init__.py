"""The victims that are RLlib algorithms. Only building or checking one imports Ray and torch."""
