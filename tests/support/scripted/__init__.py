"""An MCP server of either era, over any transport, that behaves as awkwardly as its script says."""
