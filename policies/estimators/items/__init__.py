"""The lift of a catalogue, whose decisions differ widely in what they can earn."""
