"""Our use of LangGraph beyond its public interface. Its private names belong here only."""
