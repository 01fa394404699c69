"""The parts of the HTML report, which ``html_page`` puts together."""
