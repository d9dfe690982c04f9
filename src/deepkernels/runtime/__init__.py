"""What every layer of the package needs: errors, limits, files, memory, threads and progress."""
