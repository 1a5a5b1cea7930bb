"""Static files and the health check."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, PlainTextResponse
from sqlalchemy import select

from portfolio.reporting.templating import ASSETS
from portfolio.web.dependencies import Anonymous

router = APIRouter()


@router.get("/static/{name}")
def get_asset(name: str) -> FileResponse:
    """Serve a static file. Its URL includes its modification time, so browsers may cache it."""
    if name not in ASSETS:
        raise HTTPException(404)
    return FileResponse(ASSETS[name], headers={"Cache-Control": "max-age=31536000, immutable"})


@router.get("/health")
def check_health(context: Anonymous) -> PlainTextResponse:
    with context.database.read() as connection:
        connection.execute(select(1))
    return PlainTextResponse("ok")
