"""Each module here is a family of rows: `async def measure(bench)` yields them."""
