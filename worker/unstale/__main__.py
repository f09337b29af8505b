from unstale.cli import main

main(prog_name="unstale")
