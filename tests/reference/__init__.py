"""A NumPy reference for libfp4's formats and matmul, which generates the tests' expected hashes.

It follows docs/formats.md and docs/matmul.md. It must never call, load or parse
the library: the hashes are evidence only while the two implementations are independent.
"""
