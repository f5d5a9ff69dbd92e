"""The release gate: a suite of checks that runs against an agent before it ships."""
