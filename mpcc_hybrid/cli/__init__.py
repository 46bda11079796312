"""The mpcc-hybrid command."""
