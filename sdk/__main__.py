from perdure.ops.cli import main

main()
