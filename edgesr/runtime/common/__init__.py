"""What every part needs: errors, safe writes, limits and sizes."""
