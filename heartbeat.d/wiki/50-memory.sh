#!/bin/sh
# Journals an upgrade; then writes the day files and archives the old ones. Never fails the cycle.
singularity-step memory_upgrade 15 || echo "checking for an upgrade failed with exit code $?"
singularity-step memory_journal 15 || echo "writing the day files failed with exit code $?"
