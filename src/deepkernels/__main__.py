from deepkernels.cli import main

main()
