"""Testing any agent in any env that follows the gym3 protocol."""

from mairl.evaluation.tester.testers import ModularTester, Tester

__all__ = ["ModularTester", "Tester"]
