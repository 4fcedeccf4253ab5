"""A static page that shows why the arm did what it did."""

from policyloop.robot.evaluation.report.assets import STATIC, plot_library
from policyloop.robot.evaluation.report.site import write_report

__all__ = ["STATIC", "plot_library", "write_report"]
