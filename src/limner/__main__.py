from limner.cli import main

if __name__ == "__main__":  # a cohort's workers import this module too
    main()
