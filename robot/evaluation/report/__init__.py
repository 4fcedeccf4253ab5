"""A static page that shows why the arm did what it did."""

from policyloop.robot.evaluation.report.site import STATIC, plot_library, write_report

__all__ = ["STATIC", "plot_library", "write_report"]
