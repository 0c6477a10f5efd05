from jaxagents.cli.main import main

main()
