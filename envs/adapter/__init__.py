"""The one way in for a user's Gymnasium environment: making it, trying it out, and translating for it."""
