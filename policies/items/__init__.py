"""Models that items share: many small problems, each of which learns from the others."""
