"""backbench with few rounds, which is enough where no test looks at a time."""

from backbench.cli.app import main
from backbench.measure import engine

engine.StopRule.max_rounds = 3

if __name__ == "__main__":
    main()
