"""What is kept on disk: site and criteria files, run folders, signatures and history."""
