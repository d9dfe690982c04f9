"""What every layer of the package needs: errors, limits, memory, threads and progress."""
