"""HBM, SBUF and PSUM: storage, views, and the one checked read and write."""
