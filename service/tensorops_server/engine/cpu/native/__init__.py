"""What a program is made of in compiled code: registers, instructions, and their runner."""
