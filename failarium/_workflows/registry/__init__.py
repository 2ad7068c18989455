"""Showing and finding cases: one as a page, or a folder as an index or a site."""
