"""`replay report`: a run as one self-contained HTML page. Python computes, and the scripts only draw."""
