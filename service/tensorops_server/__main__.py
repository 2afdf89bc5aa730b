from tensorops_server.cli import main

main()
