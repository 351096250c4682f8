print(":score,0.75;")
