"""Bundles from other recordings, and other tools' files from bundles."""
