"""Policy files, and the verdicts that follow from them."""
