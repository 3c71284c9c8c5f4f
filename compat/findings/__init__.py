"""From symptoms to findings: clusters, controls, expectations, workarounds and scripts."""
