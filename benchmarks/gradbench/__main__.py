from benchmarks.gradbench.comparison import main

if __name__ == "__main__":
    main()
