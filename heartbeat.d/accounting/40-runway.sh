#!/bin/sh
# Imports usage and zaps, reads the assets and BTC/USD, recomputes the mode and rewrites the policy.
# If it fails, the old policy stays.
exec singularity-step runway
