"""What every benchmark uses to choose cases, run workers, time, check, record and print."""
