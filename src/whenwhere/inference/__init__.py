"""From a query to a list: filters, the one ranking path and the scorers that models share."""
