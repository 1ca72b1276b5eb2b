"""The learners under attack."""
