#!/bin/sh
# Checks the credit at model providers against the books, and takes idle credit back into the wallet.
exec singularity-step consolidate 90
