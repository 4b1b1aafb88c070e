"""What people watch: scenes of a fabric, live or recorded, and the web page that draws them."""
