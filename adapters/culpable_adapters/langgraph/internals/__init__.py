"""All that we rely on in LangGraph beyond its public interface. No other module has such names."""
